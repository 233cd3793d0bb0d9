# deploy.sh FOLDER RECORD: note in FOLDER what is being deployed and which files are really here, and then work.
set -e
note=$1/$ONELANE_JOB-$$
names=$(find . -name .git -prune -o -type f -print)
{
    echo "$ONELANE_JOB $ONELANE_PROJECT $ONELANE_TARGET $ONELANE_COMMIT"
    echo $names
    echo $(git hash-object --no-filters $names)
} >"$note.part"
mv "$note.part" "$note.txt"

case $ONELANE_TARGET-$ONELANE_COMMIT in
staging-0*) kind=fails ;; # so one commit in sixteen must never be promoted
*) kind=quick ;;
esac
exec bash "$(dirname "$0")/step.sh" $kind "$ONELANE_JOB" "$2"
