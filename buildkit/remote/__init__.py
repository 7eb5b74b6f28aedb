"""Share artifacts between machines: packing, signing and checking. Plugins do the transport."""
