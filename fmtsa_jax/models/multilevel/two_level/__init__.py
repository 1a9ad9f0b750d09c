"""Any model of single series at two levels: its exact likelihood within people, and normal differences between them."""
