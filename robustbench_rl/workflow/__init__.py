"""From a request to results. Imports point down this list: publishing, execution, building, planning."""
