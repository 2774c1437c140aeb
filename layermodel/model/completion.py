"""The stub beside this file lists the layers and operators as methods, for editors to complete."""


class LayerMethods:
    """At run time, `LayerModelHelper.__getattr__` supplies the methods."""
