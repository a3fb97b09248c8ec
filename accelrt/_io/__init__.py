"""Files, queues, requests, futures and the scheduler. accelrt.cufile gives them their public names."""
