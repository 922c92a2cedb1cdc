"""Wire formats: how a request and a reply are renamed, apart from where they are sent."""
