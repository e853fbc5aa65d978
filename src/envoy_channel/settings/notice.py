"""The one line that the server logs about its settings when it starts."""

from collections.abc import Iterator, Mapping

from envoy_channel.settings import dispatch, envoy, old_places
from envoy_channel.settings.location import BadLocation, chosen_path
from envoy_channel.settings.outcomes import Deployment, Local, Off, SettingsError
from envoy_channel.settings.sources import File, checkout_file


def start_notice(env: Mapping[str, str], project: str) -> str | None:
    """None when there is nothing to put right. Blocks as `envoy.resolve` does."""
    try:
        chosen = File(chosen_path(env))
    except (BadLocation, SettingsError) as error:
        return f"{error}: Dispatch and Envoy are off"
    messaging = envoy.resolve(env)
    parts: list[str | None] = []
    for name, outcome in (("Dispatch", dispatch.resolve(env, project)), ("Envoy", messaging)):
        if isinstance(outcome, Off) and outcome.error:
            parts.append(f"{name} is off: {outcome.why}")
        elif isinstance(outcome, Off) and outcome.why.startswith(chosen.absence()):
            parts.append(f"{chosen.absence()}: {name} is off")
    old_file = old_places.user_warning(env)
    if isinstance(messaging, Local) and (old_file or chosen.dangling):
        parts.append(f"{chosen.absence()}: using the local hub")
    if isinstance(messaging, Local) and (unread := ", ".join(chosen.unread_keys())):
        parts.append(
            f"{chosen.path} has {unread}, but no envoy or dispatch server: using the local hub"
        )
    parts += [old_file, *_about_checkout(env, project, chosen)]
    parts.append(old_places.checkout_warning(project))
    if isinstance(messaging, Deployment) and messaging.inbound_off:
        why = messaging.inbound_off
        parts.append(f"Envoy's inbound messages are off: {why}; its tools still work")
    return "; ".join(filter(None, parts)) or None


def _about_checkout(env: Mapping[str, str], project: str, chosen: File) -> Iterator[str]:
    try:
        if checkout := checkout_file(project, chosen):
            if "envoy" in checkout:
                yield f"the envoy section of {checkout.path} is not read: put it in {chosen.path}"
            checkout.section("dispatch")
    except SettingsError as error:
        if env.get("DISPATCH_URL"):  # Otherwise it is already why Dispatch is off.
            yield f"{error} (ignored, as DISPATCH_URL is set)"
