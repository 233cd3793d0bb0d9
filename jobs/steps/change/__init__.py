"""The steps of a change: make its worktree, let an agent work there, and land, propose or discard the result."""
