"""A stored sweep as HTML, Markdown, JUnit or CSV. Each format's `render` yields its text piece by piece."""
