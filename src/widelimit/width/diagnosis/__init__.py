"""Whether a network will train and which layer needs the width; and the variances that mend it."""
