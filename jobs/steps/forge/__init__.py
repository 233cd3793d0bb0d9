"""What jobs do on a project's forge: open, deploy and merge pull requests, link to its pages, and record deploys."""
