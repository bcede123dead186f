package strategies

import "time"

// Stats is a snapshot of one sequence in this process. Counts run from the start of the plugin.
type Stats struct {
	// Sequence is the tag that selects it, such as "redis,prefix=order".
	Sequence string
	// Cached is the number of keys that are reserved and not yet handed out.
	Cached int64
	// Reservations counts the requests to the store that gave keys.
	Reservations int64
	// Waits counts the calls that had to wait for the store. For gapless, that is each statement that
	// locks a counter, whether or not another transaction holds the lock.
	Waits int64
	// Errors counts failed requests, also those that a retry or another primary made up for.
	Errors int64
	// Jumps counts the times that this process made the sequence skip ahead after a possible loss.
	Jumps int64
	// Room is the distance from the highest key reserved here to the end of the narrowest field.
	// It is zero once a reservation has found that no key remains.
	Room int64
}

// Reservation describes one request to a store.
type Reservation struct {
	Sequence  string // as in Stats
	Requested int64
	Block     Block // empty after an error
	Duration  time.Duration
	Err       error
}

// Status is what one primary has stored about one sequence.
type Status struct {
	// Sequence is the tag that selects it, such as "segment,prefix=order".
	Sequence string `json:"sequence"`
	// Primary is the server's position in the list that was passed to New, from 1.
	Primary int `json:"primary"`
	// Class says which keys the primary gives: "2/3" is 2, 5, 8, and so on.
	Class string `json:"class"`
	// Position is the last number that was reserved.
	Position int64 `json:"position"`
}
