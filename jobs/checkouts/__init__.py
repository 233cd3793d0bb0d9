"""The checkouts in which checks and deploys run, away from the folder that people work in."""
