"""Divides an Apprise address into its recipients, since Apprise says only whether all got a message."""

from typing import Any

# The attributes in which Apprise's plugins keep topics, mail addresses, chats and phone numbers.
_LISTS = ("targets", "topics", "channels", "channel_ids", "rooms", "users", "groups", "phone", "devices")


def plugins_by_recipient(url: str, asset: Any = None) -> dict[str, Any]:
    """Returns a plugin for each recipient. An address that is not divided has the one recipient ""."""
    import apprise  # only those who notify wait for it to load

    whole: Any = apprise.Apprise.instantiate(url, asset=asset)
    lists = {name: found for name in _LISTS if isinstance(found := vars(whole).get(name), list)}
    recipients = [(name, recipient) for name, found in lists.items() for recipient in found]
    parts = {}
    for name, recipient in recipients if len(recipients) > 1 else ():
        parts[f"{name} {recipient!r}"] = part = apprise.Apprise.instantiate(url, asset=asset)
        vars(part).update({other: [] for other in lists} | {name: [recipient]})
    # A plugin's length is its number of requests. It does not add up where one request serves all
    # recipients, or where a plugin has further ones that each part would send to.
    lengths = [len(part) for part in parts.values() if part is not None]
    return (
        dict(sorted(parts.items())) if parts and min(lengths) * len(recipients) == len(whole) else {"": whole}
    )
