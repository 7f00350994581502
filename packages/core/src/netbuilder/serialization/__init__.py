"""File formats: nets and plans in binary and text form, minidb, and atomic writes."""
