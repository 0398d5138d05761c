"""A web browser as a device. The host serves a page, web/device/, which asks it for jobs and answers them."""
