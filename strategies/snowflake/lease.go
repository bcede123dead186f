package snowflake

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// Leases follow the recovery rule of package sqlcounter, with a worker's leased_until as the counter
// and the server's clock plus maxLeaseDuration as the clock bound. A lease is one conditional write in
// the current generation, up to that bound. In any other generation, invalidateLeases first takes all
// time up to the bound out of use.
//
// Times are milliseconds since the epoch of the keys.
const (
	// maxRequestedDuration is how far ahead of the clock a lease may be requested to end.
	maxRequestedDuration = 120_000
	// maxLead is how far a burst of keys may run ahead of the clock.
	maxLead          = 1_000
	maxLeaseDuration = maxRequestedDuration + 2*maxLead

	maxLeaseAttempts = 24
)

var errNoProgress = fmt.Errorf("no worker could be leased in %d attempts: other clients were faster each time, "+
	"or reads and writes do not reach the same server", maxLeaseAttempts)

// A leasedRange is a range of time on one worker. It owns the ticks that begin in it.
type leasedRange struct {
	worker      int64
	from, until int64 // until is outside the range
}

// extends reports whether l begins where earlier ends.
func (l leasedRange) extends(earlier leasedRange) bool {
	return l.worker == earlier.worker && l.from == earlier.until
}

// A serverClock is a reading of the database's clock, continued by the local monotonic one.
type serverClock struct {
	reading int64
	readAt  time.Time
}

func (c serverClock) now() int64 { return c.reading + time.Since(c.readAt).Milliseconds() }

// A leaseRequest asks for the time that follows a client's latest lease.
type leaseRequest struct {
	held       leasedRange // zero if there is none
	unusedFrom int64       // the client has no use for earlier time
	// The lease is to end duration after the clock, and to cover minDuration even if it starts later.
	duration, minDuration int64
}

// A leaseGrant is the answer to a leaseRequest.
type leaseGrant struct {
	leasedRange
	clock  serverClock
	isJump bool // this request invalidated leases that the table may have lost
}

// acquireLease returns time that nobody has had, on the worker that the client holds if it can.
func (t *leaseTable) acquireLease(ctx context.Context, tx strategies.Executor, req leaseRequest) (grant leaseGrant, err error) {
	err = t.db.Run(ctx, tx, func(c sqlstore.Conn) error {
		for range maxLeaseAttempts {
			isLeased, err := t.attemptLease(c, req, &grant)
			if isLeased || err != nil {
				return err
			}
		}
		return errNoProgress
	})
	return grant, err
}

// attemptLease fills in grant. It reports false if it has repaired the table instead, or has lost a race.
func (t *leaseTable) attemptLease(c sqlstore.Conn, req leaseRequest, grant *leaseGrant) (bool, error) {
	s, err := t.readSnapshot(c, req.held.worker)
	if s == nil {
		return false, err
	}
	held := req.held
	if grant.isJump {
		held = leasedRange{} // its loss has been recovered from
	}
	if s.mayHaveLost(held) {
		grant.isJump, err = t.invalidateLeases(c, s)
		return false, err
	}
	candidates, err := t.findCandidates(c, s, req.held)
	if len(candidates) == 0 {
		return false, err
	}
	row := candidates[0]
	if hasLostRace := grant.until > 0; hasLostRace { // clients that start together must not all choose the same row again
		row = candidates[rand.IntN(len(candidates))]
	}
	grant.leasedRange = t.planLease(row, req, s.clock.now(), s.invalidUntil())
	grant.clock = s.clock
	if grant.from >= t.endTime {
		return false, fmt.Errorf("%w: the layout's time ended at %v", strategies.ErrExhausted, toTime(t.epoch+t.endTime))
	}
	// Just after a recovery, the lease is within the bound only a moment later. A lease that is further
	// out follows a clock that has stepped back, and does not wait.
	if excess := grant.until - s.clock.now() - maxLeaseDuration; excess <= 2*maxLead {
		if err := backend.Sleep(c.Context, time.Duration(excess)*time.Millisecond); err != nil {
			return false, err
		}
	}
	return t.moveLeaseEnd(c, s.generation.Server, row.worker, row.leasedUntil, grant.until)
}

// mayHaveLost reports whether leases may have been granted that the table does not show.
func (s *tableSnapshot) mayHaveLost(held leasedRange) bool {
	isCurrent := s.generation.IsCurrent(s.rows[instanceRow].text, sqlstore.ParseTableIdentity(s.rows[identityRow].text))
	return !isCurrent || held.until > max(s.rows[held.worker].leasedUntil, s.invalidUntil())
}

// planLease returns a range that starts after all that the table and the client know to be taken.
func (t *leaseTable) planLease(row workerRow, req leaseRequest, now, invalidUntil int64) leasedRange {
	lease := leasedRange{worker: row.worker, from: max(now-now%t.tickMillis, row.leasedUntil, invalidUntil, req.held.until, req.unusedFrom)}
	firstUsable := lease.from
	if lease.extends(req.held) {
		firstUsable = max(req.held.from, req.unusedFrom)
	}
	lease.until = min(max(now+req.duration, firstUsable+req.minDuration, lease.from+t.tickMillis), t.endTime)
	return lease
}

const updateGeneration = `UPDATE {table} SET aside_until = {greatest}(aside_until, {invalid_until}),
incarnation = CASE WHEN worker = {identity_row} THEN {identity} ELSE {new_id} END WHERE worker IN ({identity_row}, {instance_row}) AND `

// invalidateLeases takes all time that a lost lease could cover out of use, and records the generation.
func (t *leaseTable) invalidateLeases(c sqlstore.Conn, s *tableSnapshot) (bool, error) {
	server := s.generation.Server
	rowCount, _, err := c.Exec(updateGeneration+c.Store.SameServer, t.addTableArgs(sqlstore.Args{
		"greatest": c.Store.Greatest, "identity_row": int64(identityRow), "instance_row": int64(instanceRow),
		"invalid_until": s.clock.now() + maxLeaseDuration,
		"identity":      s.generation.Table.Supersede(sqlstore.ParseTableIdentity(s.rows[identityRow].text)).String(),
		"new_id":        server.InstanceIDToRecord(s.rows[instanceRow].text),
		"instance_id":   server.InstanceID,
	}))
	return rowCount > 0, err
}

const isFree = "worker BETWEEN {first} AND {last} AND leased_until <= {free} ORDER BY leased_until, worker LIMIT {limit}"

// findCandidates returns the client's own worker if nobody has leased it since, and otherwise those
// that have been free the longest. If it returns none and no error, it has added rows.
func (t *leaseTable) findCandidates(c sqlstore.Conn, s *tableSnapshot, held leasedRange) ([]workerRow, error) {
	if own := s.rows[held.worker]; held.until > 0 && own.leasedUntil == held.until {
		return []workerRow{own}, nil
	}
	// A worker is free when no more than a burst's lead remains of its lease.
	free, err := t.queryRows(c, isFree, sqlstore.Args{"free": max(s.clock.now(), s.invalidUntil()) + maxLead + t.tickMillis, "limit": int64(rowsPerStatement)})
	if len(free) > 0 || err != nil {
		return free, err
	}
	hasInserted, err := t.insertMissingWorkers(c, s)
	if hasInserted || err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("all workers from %d to %d are leased", t.firstWorker, t.lastWorker)
}

// releaseLease gives back the part of a lease from unusedFrom on, unless somebody has leased after it.
func (t *leaseTable) releaseLease(ctx context.Context, lease leasedRange, unusedFrom int64) error {
	return t.db.Run(ctx, nil, func(c sqlstore.Conn) error {
		server, err := c.Describe()
		if err == nil {
			_, err = t.moveLeaseEnd(c, server, lease.worker, lease.until, max(lease.from, unusedFrom))
		}
		return err
	})
}

const updateLeaseEnd = "UPDATE {table} SET leased_until = {to} WHERE worker = {worker} AND leased_until = {from} AND "

// moveLeaseEnd changes where a worker's leases end, unless another client has changed that first.
func (t *leaseTable) moveLeaseEnd(c sqlstore.Conn, server sqlstore.Server, worker, from, to int64) (bool, error) {
	args := sqlstore.Args{"worker": worker, "from": from, "to": to, "instance_id": server.InstanceID}
	rowCount, _, err := c.Exec(updateLeaseEnd+c.Store.SameServer, t.addTableArgs(args))
	return rowCount > 0 && err == nil, err
}
