"""Wire formats: how a request and a reply are spelt, apart from where they are sent."""
