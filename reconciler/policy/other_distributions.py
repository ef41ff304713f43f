"""Plugins that only other builds of the descheduler have."""

KOORDINATOR_KIND = "DeschedulerConfiguration"

_REAL_USAGE = "LowNodeUtilization with metricsUtilization balances by real usage"
# This gives each plugin's distribution, and what to know before removing it.
_PLUGINS = {
    "KubevirtMigrationAware": ("OpenShift", "nothing here replaces its wait between a VM's migrations"),
    "LoadAware": ("Volcano", _REAL_USAGE),
    "LowNodeLoad": ("Koordinator", _REAL_USAGE),
    "MigrationController": (
        "Koordinator",
        "move its namespaces and limits to the strategies and the top level",
    ),
    "CustomPriority": ("Koordinator", ""),
    "FragmentationAware": ("Koordinator", ""),
    "ScaleDownBinPack": ("Koordinator", ""),
}


def foreign_plugin(name: str) -> str | None:
    """Return the message for an author who names another distribution's plugin, or else None."""
    if name not in _PLUGINS:
        return None
    distribution, advice = _PLUGINS[name]
    text = f"{name} is a plugin of {distribution}'s descheduler, not of this one; remove every mention of it"
    return f"{text} ({advice})" if advice else text
