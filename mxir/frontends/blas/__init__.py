"""GEMMs as rocBLAS and hipBLASLt state them: writing their logs, reading them, replaying them."""
