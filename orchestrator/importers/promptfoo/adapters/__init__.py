"""Files that are copied beside an imported use case, to call its code as promptfoo would."""
