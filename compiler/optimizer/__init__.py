"""What the planner reasons with: rewrite rules, predicates, statistics and costs."""
