"""The functions with which the local engine answers the queries of `model/queries`."""
