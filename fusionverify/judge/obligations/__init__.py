"""What a proof must show besides equal values. `verdict.Obligation` lists them."""
