package sqlcounter

import (
	"context"
	"slices"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// maxValidationSize is the most counters in one query, whose cost is quadratic in their number.
const maxValidationSize = 256

// LossCount implements partition.LossDetector.
func (k *counter) LossCount() int64 { return k.lossCount.Load() }

// DetectLosses implements partition.LossDetector. It only reads.
func (k *counter) DetectLosses(ctx context.Context, batch []partition.LossDetector) (lostIndexes []int, err error) {
	indexes := map[*reservation]int{}
	var shared []*reservation
	var groups [][]*reservation
	for i, member := range batch {
		r := member.(*counter).newReservation(strategies.Request{}, partition.Partition{}, 0)
		indexes[r] = i
		switch {
		case !r.mayHaveCachedBlocks():
		case r.tickets != nil:
			groups = append(groups, []*reservation{r})
		default:
			shared = append(shared, r)
		}
	}
	groups = slices.AppendSeq(groups, slices.Chunk(shared, maxValidationSize))
	if len(groups) == 0 {
		return nil, nil
	}
	err = k.db.Run(ctx, nil, func(c sqlstore.Conn) error {
		instance, err := c.Describe()
		if err != nil {
			return err
		}
		for _, group := range groups {
			if err := k.validateGroup(c, instance, group); err != nil {
				return err
			}
		}
		return nil
	})
	for r, i := range indexes {
		if r.isDone {
			lostIndexes = append(lostIndexes, i)
		}
	}
	return lostIndexes, err
}

// validateGroup sets isDone of each reservation whose counter shows a loss. It judges the rows before it
// reads the table's identity, which on MySQL can take longer than a caller waits.
func (s *server) validateGroup(c sqlstore.Conn, instance sqlstore.Server, group []*reservation) error {
	err := s.readSnapshotRows(c, instance, group[0].request.previous.keyColumn, group)
	if err != nil && !c.MissingTable(err) { // a missing table leaves the snapshots zero, as for missing rows
		return err
	}
	for _, r := range selectPending(group) {
		r.gracePeriod.Observe(c, r.snapshot.isPresent()) // so that it runs concurrently with that of a dropped table
		if r.snapshot.isRowRewound(*r.request.previous, r.committedEnd) {
			r.validateSnapshot()
		}
	}
	remaining := selectPending(group)
	if len(remaining) == 0 {
		return nil
	}
	if err := readSnapshotTable(c, remaining); err != nil {
		return err
	}
	for _, r := range remaining {
		r.validateSnapshot()
	}
	return nil
}

// validateSnapshot sets isDone if the snapshot shows a loss, and updates the counter's last snapshot.
func (r *reservation) validateSnapshot() {
	updated := *r.request.previous
	r.isDone = r.detectLoss()
	if r.isDone {
		updated.invalidatedEnd = r.committedEnd
	} else {
		updated.version = r.snapshot.version
	}
	r.lastSnapshot.CompareAndSwap(r.request.previous, &updated)
}

func (r *reservation) mayHaveCachedBlocks() bool {
	return r.request.previous != nil && r.committedEnd > r.request.previous.invalidatedEnd
}

// detectLoss invalidates the cached blocks if the snapshot that has just been read shows a new loss.
func (r *reservation) detectLoss() bool {
	isLost := r.mayHaveCachedBlocks() && r.snapshot.invalidatesBlocks(*r.request.previous, r.committedEnd)
	if isLost {
		r.lossCount.Add(1)
	}
	return isLost
}
