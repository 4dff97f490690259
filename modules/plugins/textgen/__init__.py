"""What text-generation-webui's extensions expect to find. Longtalk itself uses none of it."""
