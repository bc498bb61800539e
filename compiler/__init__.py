"""The query compiler: typed IR, rewrites, a cost-based planner, and the plans that it runs."""
