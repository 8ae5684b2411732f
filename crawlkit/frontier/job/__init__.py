"""A worker's side of a job: it leases requests from a store, and commits what comes of them."""
