"""What a traced program is: symbolic sizes, nodes, and its bond to the Python values of a call."""
