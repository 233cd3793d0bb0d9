"""Several machines on one store: what each tells the others, and what is done about one that is away."""
