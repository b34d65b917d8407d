"""Files on HTTP servers and in S3 buckets, and the disk cache of what was read from them."""
