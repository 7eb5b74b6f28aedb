"""Plain values shared by every layer. Nothing here touches the network or changes a file."""
