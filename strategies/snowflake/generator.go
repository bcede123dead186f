package snowflake

import (
	"math/rand/v2"
	"sync"

	"github.com/gorm-idgen/idgen/strategies"
)

// A keyGenerator makes rising keys inside its leases. It follows the clock, and where a lease starts
// later than the clock, it uses up each tick before it takes the next.
type keyGenerator struct {
	layout *Layout

	mu             sync.Mutex    // guards what follows, and is never held during I/O
	leases         []leasedRange // in order of time; the last one stays when it has ended
	clock          serverClock
	renewAt        int64
	lead           int64 // how far keys may be ahead of the clock
	tick, sequence int64 // of the next key
	tickEnd        int64 // zero unless openTick has found the tick to be in the first lease
}

// generateKeys returns up to n keys of one tick. It has none once the leases have ended, or while a burst
// is too far ahead of the clock.
func (g *keyGenerator) generateKeys(n int64) (keys strategies.Block, renew bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.leases) == 0 {
		return keys, false
	}
	now := g.clock.now()
	if now < g.tickEnd || g.openTick(now) {
		keys.First, keys.Count, keys.Stride = g.takeKeys(g.leases[0].worker, n)
	}
	return keys, now >= g.renewAt
}

// openTick reports whether there is a tick that may be used now.
func (g *keyGenerator) openTick(now int64) bool {
	unit := g.layout.tickMillis()
	g.tickEnd = 0
	if !g.advance(now) || g.tick*unit > now+g.lead {
		return false
	}
	g.tickEnd = (g.tick + 1) * unit
	return true
}

// generateKeysOnce returns up to n keys above floor from the first tick of a lease that is not kept. If it
// has none, the next lease must be for a later tick.
func (g *keyGenerator) generateKeysOnce(lease leasedRange, n, floor int64) strategies.Block {
	g.mu.Lock()
	defer g.mu.Unlock()
	tick := g.layout.firstTickFrom(lease.from)
	g.moveTo(tick)
	if g.tick > tick {
		return strategies.Block{}
	}
	first, count, stride := g.takeKeys(lease.worker, n)
	if first <= floor { // the tick has had a higher worker
		g.moveTo(tick + 1)
		return strategies.Block{}
	}
	return strategies.Block{First: first, Count: count, Stride: stride}
}

// takeKeys takes up to n keys of the current tick.
func (g *keyGenerator) takeKeys(worker, n int64) (first, count, stride int64) {
	first, stride = g.layout.composeKey(g.tick, worker, g.sequence)
	count = min(n, g.layout.keysPerTick()-g.sequence)
	g.sequence += count
	if g.sequence == g.layout.keysPerTick() {
		g.tick, g.sequence, g.tickEnd = g.tick+1, 0, 0
	}
	return first, count, stride
}

// moveTo starts a later tick at a random sequence number. From zero, light traffic would get only
// round keys and fill one shard.
func (g *keyGenerator) moveTo(tick int64) {
	if tick > g.tick {
		g.tick, g.sequence, g.tickEnd = tick, rand.Int64N(g.layout.keysPerTick()), 0
	}
}

// advance moves to the first tick that is leased and has not passed. It reports false if there is none.
func (g *keyGenerator) advance(now int64) bool {
	unit := g.layout.tickMillis()
	for ; ; g.leases = g.leases[1:] {
		lease, tick := &g.leases[0], g.tick
		if now >= (tick+1)*unit {
			tick = now / unit
		}
		if tick*unit < lease.from {
			tick = g.layout.firstTickFrom(lease.from)
			g.lead = max(g.lead, tick*unit-now)
		}
		if tick*unit < lease.until {
			g.moveTo(tick)
			return true
		}
		if len(g.leases) == 1 {
			return false
		}
	}
}

// A generatorStatus is what the keyGenerator holds at one moment.
type generatorStatus struct {
	latest  leasedRange
	current int64 // the start of the next key's tick
	unused  int64 // no key has been made from this time on
	hasTime bool
	due     bool // for renewal
}

func (g *keyGenerator) getStatus() generatorStatus {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.getStatusLocked()
}

func (g *keyGenerator) getStatusLocked() generatorStatus {
	unit := g.layout.tickMillis()
	status := generatorStatus{current: g.tick * unit, unused: g.findUnusedTime(), due: true}
	if len(g.leases) > 0 {
		now := g.clock.now()
		status.latest = g.leases[len(g.leases)-1]
		next := max(g.tick, now/unit, g.layout.firstTickFrom(status.latest.from))
		status.hasTime = next < g.layout.firstTickFrom(status.latest.until)
		status.due = now >= g.renewAt || !status.hasTime
	}
	return status
}

// findUnusedTime returns the start of the first tick that has no key yet.
func (g *keyGenerator) findUnusedTime() int64 {
	return (g.tick + min(g.sequence, 1)) * g.layout.tickMillis()
}

// addLease takes a lease that follows all others, and sets the clock.
func (g *keyGenerator) addLease(grant leaseGrant, renewAfter int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if last := len(g.leases) - 1; last >= 0 && grant.extends(g.leases[last]) {
		g.leases[last].until = grant.until
	} else {
		g.leases = append(g.leases, grant.leasedRange)
	}
	now := grant.clock.now()
	g.clock, g.renewAt = grant.clock, now+renewAfter
	// Keys that are ahead may stay as far ahead, or they would have to wait for the clock.
	g.lead = max(maxLead, g.findUnusedTime()-g.layout.tickMillis()-now)
}

// stop drops the leases, and returns the status before that.
func (g *keyGenerator) stop() generatorStatus {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := g.getStatusLocked()
	g.leases, g.tickEnd = nil, 0
	return status
}
