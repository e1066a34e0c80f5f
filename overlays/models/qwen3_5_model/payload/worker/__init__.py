"""What runs on each rank around the model: the worker, the model runner and sampling."""
