# step.sh KIND WHO RECORD...: say in the record of each lock that this work began, goes on, and ended.
kind=$1 who=$2
shift 2
records=("$@")

note() { for record in "${records[@]}"; do echo "$who $1" >>"$record"; done; }
work() { for ((turn = 0; turn < $1; turn++)); do sleep 0.03; note at; done; }

note in
case $kind in
quick) work 1 ;;
fails) exit 1 ;;
endless) work 1000 ;;
chatty) for _ in 1 2 3 4 5; do seq 5000; work 1; done ;;
stubborn) # A child that has let go of its tickets, and outlives its shell.
    (
        trap '' TERM
        for descriptor in {100..140}; do eval "exec $descriptor>&-"; done
        work 20
    ) &
    wait $! || exit
    ;;
esac
note out
