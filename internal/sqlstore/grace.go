package sqlstore

import (
	"sync"
	"time"
)

const (
	// dumpGracePeriod is the time that a dump is given to restore what it has dropped.
	dumpGracePeriod = time.Second
	// GracePollInterval is the pause between reads during a MissingRowGracePeriod.
	GracePollInterval = dumpGracePeriod / 20
)

// A MissingRowGracePeriod keeps a client from creating a row or a table again as soon as it has
// vanished. A dump may be loading, which would fail if it found them there.
type MissingRowGracePeriod struct {
	mu           sync.Mutex
	wasPresent   bool
	missingSince time.Time // zero while it is present
}

// Observe records the result of a read, and reports whether the caller must wait and read again. That
// is so for a second after something that was present is first missed.
func (g *MissingRowGracePeriod) Observe(c Conn, isPresent bool) (mustWait bool) {
	if c.Embedded { // a table or a row vanishes with the transaction that created it
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case isPresent:
		g.wasPresent = true
		g.missingSince = time.Time{}
	case g.wasPresent && g.missingSince.IsZero():
		g.missingSince = time.Now()
	}
	return time.Since(g.missingSince) < dumpGracePeriod
}
