"""From results to alerts, and from there to the disk, webhooks and MQTT."""
