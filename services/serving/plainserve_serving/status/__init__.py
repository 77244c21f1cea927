"""Works out a ModelServing's status. `state.StatusState` is the entry."""
