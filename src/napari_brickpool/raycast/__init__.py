"""3-D pictures of a field, by casting rays through its page table."""
