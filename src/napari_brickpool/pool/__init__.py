"""Brick slots and a page table on a device."""
