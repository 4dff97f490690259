"""All that text-generation-webui's extensions expect: its hooks, its `state` and history, and its `modules.*`."""
