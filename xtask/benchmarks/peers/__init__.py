"""Times Tutti beside other libraries' kernels. `cargo xtask bench` packs it with all that it needs."""
