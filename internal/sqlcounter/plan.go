package sqlcounter

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/gorm-idgen/idgen/internal/backend"
	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

// This file has every decision about a counter, as pure functions. They maintain one invariant:
//
//	Every number ever issued is at most the stored counter if the row's generation is current,
//	and at most the clock bound if it is not.
//
// Fence: a reservation is one conditional write, which succeeds only in the current generation and
// only up to the clock bound. Recover: otherwise one conditional write raises the counter to the clock
// bound and records the generation. Validate: a process discards its cached blocks unless a fresh
// snapshot continues the one in which they were reserved.
//
// Two kinds of counter cannot use the clock bound, and skip ahead as a best effort: a bounded one
// (capacity.go), and one that start= has put above it.
const (
	clockEpochMillis = 1704067200_000 // 2024-01-01 UTC
	numbersPerMilli  = 2500           // which keeps the bound below 2^53 until 2138
	// A counter within clockTolerance above the bound waits for it, since the clock may have stepped back.
	clockTolerance = 2000 * numbersPerMilli
	// minCountNearBound is the numbers that a client waits for when the bound limits its block.
	minCountNearBound = 25_000

	defaultMargin        = 1 << 30
	reservationsInMargin = 1024
	maxRowStep           = 1 << 32

	// A new row starts at a random version in the lower half, and each write adds one. So a version that is further than
	// maxVersionDistance from the last one read is taken for that of another row. If it is not, a block is wasted.
	versionCount       = 1 << 31
	maxVersionDistance = 1 << 16
)

// A counterSnapshot is all that a client has read about a counter.
type counterSnapshot struct {
	counterRow
	metadata   metadataRow
	generation sqlstore.Generation // in which it was read; it also has the server's clock
	readAt     time.Time
	keyColumn  keyColumnInfo

	isDurable      bool  // Config.AssumeDurable
	invalidatedEnd int64 // up to which a later validation has invalidated the blocks, or zero

	fixedPartition   partition.Partition // that the server's settings give to tickets, or zero
	isTicketsEmptied bool
}

// A counterRequest is a request together with what its client knows.
type counterRequest struct {
	strategies.Request
	partition     partition.Partition
	highWaterMark int64            // the highest number that the process had from the counter before the snapshot was read
	previous      *counterSnapshot // the last valid snapshot, or nil
	defaultStep   int64            // of a tag that has none
	minSkip       int64            // Config.Margin
}

type action int

const (
	actionNone action = iota
	actionCreate
	actionRecover // also records a new margin or capacity, without a jump
	actionWait
	actionAdvance
)

// Plan is the next step of a reservation.
type Plan struct {
	action action
	// update is the write of actionRecover and actionAdvance.
	update rowUpdate
	// delay is the time that the clock bound needs in actionWait.
	delay time.Duration
	// recordsTable says that the metadata row must get the table's identity before any number is issued.
	// After a loss that must follow the update, so that a crash in between leaves the loss to be detected again.
	recordsTable bool
	isJump       bool
	warning      error
}

// A rowUpdate is a conditional write. It requires the snapshot's server instance, a row that has the
// snapshot's partition, instance id and capacity, and a value from minValue to maxValue.
type rowUpdate struct {
	minValue, maxValue int64
	floor, count       int64 // the new value is max(value, floor) + count

	// Only actionRecover writes these.
	instanceID string
	capacity   encodedCapacity
	margin     int64
}

// PlanReservation decides what a client does next about a counter that it has read.
func PlanReservation(s counterSnapshot, r counterRequest) (Plan, error) {
	if s.fixedPartition.Stride > 0 && s.fixedPartition != r.partition {
		return Plan{}, partition.ErrPartitionChanged
	}
	if !s.exists && r.partition == partition.Whole {
		return Plan{action: actionCreate}, nil
	}
	if s.partition != r.partition.Record {
		return Plan{}, partition.ErrPartitionChanged
	}
	// Before recovery, so that an exhausted call writes nothing. A loss is still detected later.
	position := max(s.value, r.Floor, r.highWaterMark)
	if err := backend.CheckRemaining(r.Request, r.partition.CountRemaining(position, r.Max)); err != nil {
		return Plan{}, err
	}
	recovery, err := planRecovery(s, r, position)
	if err != nil || recovery.action == actionRecover || recovery.recordsTable {
		return recovery, err
	}
	advance := planAdvance(s, r, position)
	advance.warning = recovery.warning
	return advance, nil
}

// planRecovery plans a jump if numbers may have been lost, and the update of what the row records.
func planRecovery(s counterSnapshot, r counterRequest, position int64) (Plan, error) {
	var plan Plan
	next := s
	next.counterRow = computeRecordedRow(s, r)
	isLost := s.mayHaveLost(r.previous, r.highWaterMark)
	if isLost || s.hasEarlierInstance() || r.previous != nil && s.isRecoveredSince(*r.previous) {
		scan, err := r.RequireScan(true)
		if err != nil {
			return Plan{}, err
		}
		plan.warning = scan.Err
		// Another client may not know all of our tables, so its jump may have been too short.
		isTableAhead := scan.MaxKey > s.value
		// A key of another primary is no evidence that a durable one has had a loss.
		plan.isJump = isLost || isTableAhead && (!s.isDurable || r.partition.Contains(scan.MaxKey))
		if plan.isJump {
			plan.update.floor = ComputeRecoveryTarget(next, max(position, scan.MaxKey), r.minSkip)
		} else if isTableAhead {
			plan.update.floor = scan.MaxKey
		}
	}
	// After a failover without a jump, the table is recorded first. Otherwise a client could read this
	// server's instance id beside the former server's table, which is evidence of a loss.
	recordedTable := s.metadata.table
	if !plan.isJump && s.hasEarlierInstance() && recordedTable.IsKnown && recordedTable != s.generation.Table.Supersede(recordedTable) {
		return Plan{recordsTable: true}, nil
	}
	if plan.isJump || next.counterRow != s.counterRow {
		plan.action = actionRecover
		plan.update = rowUpdate{maxValue: math.MaxInt64, floor: plan.update.floor, instanceID: next.instanceID, capacity: next.capacity, margin: next.margin}
	}
	plan.recordsTable = plan.isJump || !s.metadata.table.IsKnown
	return plan, nil
}

// planAdvance plans the write that reserves numbers above position.
func planAdvance(s counterSnapshot, r counterRequest, position int64) Plan {
	stride := r.partition.Stride
	// A cache gets at most half of the remaining keys: a write for all of them would fail whenever
	// another client has reserved since s was read.
	maxKeyCount := max(r.partition.CountRemaining(position, r.Max)/2, r.Needed, 1)
	count := min(computeRequestedCount(s, r), maxKeyCount*stride)
	limit := r.partition.CounterLimit(r.Max)
	if count > 0 && s.isClockBounded(position) {
		minCount := min(count, minCountNearBound)
		available := s.clockUpperBound() - position
		// Half of what is available, so that a large cache does not starve the others.
		count = min(count, available/2/stride*stride)
		limit = min(limit, s.clockUpperBound())
		if count < minCount {
			shortfall := 2*(minCount+stride) - available
			return Plan{action: actionWait, delay: time.Duration(shortfall/numbersPerMilli+1) * time.Millisecond}
		}
	}
	return Plan{action: actionAdvance, update: rowUpdate{minValue: r.highWaterMark, maxValue: limit - count, floor: r.Floor, count: count}}
}

// planFromCache plans a reservation by r.previous, without a read. It reports false unless that is
// a plain advance. The write's conditions detect a row or a server that has changed since.
func planFromCache(r counterRequest) (Plan, bool) {
	s := *r.previous
	s.value = max(s.value, r.highWaterMark)
	plan, err := PlanReservation(s, r)
	// An old clock reading must not make the counter look as if start= had put it above the bound.
	isSameMode := s.isClockBounded(max(s.value, r.Floor)) == s.isClockBounded(r.previous.value)
	return plan, err == nil && plan.action == actionAdvance && isSameMode
}

// planRelease returns the value to which a counter that stands at end may go back. reservedIn is the
// snapshot of the reservation. It reports false if numbers may have been issued since.
func planRelease(s, reservedIn counterSnapshot, expected partition.Partition, end, newValue int64) (int64, bool) {
	isSameRow := s.partition == expected.Record && s.instanceID == reservedIn.instanceID
	isSameTable := !s.generation.Table.IsRecreatedSince(reservedIn.generation.Table)
	canRelease := isSameRow && isSameTable && s.value == end && !s.invalidatesBlocks(reservedIn, end)
	return min(max(newValue, s.metadata.floor), end), canRelease
}

// ComputeRecoveryTarget returns where a counter continues after a loss, if it is known to have
// reached highWaterMark. minSkip is Config.Margin.
func ComputeRecoveryTarget(s counterSnapshot, highWaterMark, minSkip int64) int64 {
	skip := max(s.margin, cmp.Or(minSkip, defaultMargin))
	if highWaterMark <= s.clockUpperBound() {
		skip = max(s.clockUpperBound()-highWaterMark, minSkip)
	}
	if s.capacity.isBounded() {
		// The proportional skip is zero near the end. One stride covers one lost key.
		stored, _ := partition.Parse(s.partition, "")
		skip = min(skip, max(s.capacity.boundedSkipSize(highWaterMark), minSkip, blocksInSkip*s.capacity.step(), stored.Stride, 1))
	}
	return min(highWaterMark, math.MaxInt64-skip) + skip
}

// mayHaveLost reports whether numbers may have been issued that the row does not show.
func (s counterSnapshot) mayHaveLost(previous *counterSnapshot, highWaterMark int64) bool {
	table := s.metadata.table
	if !table.IsKnown && previous != nil && previous.instanceID == s.instanceID {
		table = previous.generation.Table // a user's table may have no metadata rows
	}
	isCurrent := s.generation.IsCurrent(s.instanceID, table)
	if s.isDurable && s.hasEarlierInstance() && s.instanceID != sqlstore.LostInstanceID {
		isRecreated := previous != nil && s.isRecreatedOnServer(previous.generation.Server.InstanceID, previous.generation.Table)
		isCurrent = !isRecreated && !s.isRecreatedOnServer(s.instanceID, table)
	}
	return !isCurrent || s.isTicketsEmptied || s.value < highWaterMark
}

// hasEarlierInstance reports whether the row was last written before a restart or a failover.
func (s counterSnapshot) hasEarlierInstance() bool {
	return s.instanceID != "" && !s.generation.Server.Continues(s.instanceID)
}

// isRecreatedOnServer reports whether table, as read on instanceID, has been replaced on that same
// server. Another server's copy of a table has an identity of its own.
func (s counterSnapshot) isRecreatedOnServer(instanceID string, table sqlstore.TableIdentity) bool {
	return !s.generation.Server.IsOtherServer(instanceID) && s.generation.Table.IsRecreatedSince(table)
}

// isRecoveredSince reports whether the row has passed to another server instance since previous.
func (s counterSnapshot) isRecoveredSince(previous counterSnapshot) bool {
	return previous.instanceID != s.instanceID && !s.generation.Server.Continues(previous.instanceID)
}

// invalidatesBlocks reports whether numbers up to end, which a process holds since previous or earlier,
// may be issued again. That includes a loss which another client has hidden by a recovery or a new row.
func (s counterSnapshot) invalidatesBlocks(previous counterSnapshot, end int64) bool {
	isOtherTable := s.metadata.table.IsRecreatedSince(previous.metadata.table)
	isOtherGeneration := isOtherTable || s.isRecoveredSince(previous)
	if s.isDurable {
		isOtherGeneration = isOtherTable && !s.generation.Server.IsOtherServer(previous.instanceID)
	}
	return s.isRowRewound(previous, end) || isOtherGeneration || s.mayHaveLost(&previous, end)
}

// isRowRewound is the part of invalidatesBlocks that does not need the generation.
func (s counterSnapshot) isRowRewound(previous counterSnapshot, end int64) bool {
	distance := (s.version - previous.version) & (versionCount - 1)
	isOtherRow := min(distance, versionCount-distance) > maxVersionDistance
	return !s.exists || isOtherRow || s.value < end
}

func (s counterSnapshot) isPresent() bool { return s.exists && !s.isTicketsEmptied }

func (s counterSnapshot) clockUpperBound() int64 {
	return max(s.generation.Server.NowMillis-clockEpochMillis, 0) * numbersPerMilli
}

// isClockBounded is false for a position that start= has put far above the clock bound.
func (s counterSnapshot) isClockBounded(position int64) bool {
	return position <= s.clockUpperBound()+clockTolerance
}

// applyPlan returns the snapshot after the recovery and the metadata write of a plan.
func (s counterSnapshot) applyPlan(plan Plan) counterSnapshot {
	if plan.action == actionRecover {
		s.value = max(s.value, plan.update.floor)
		s.instanceID = plan.update.instanceID
		s.capacity = plan.update.capacity
		s.margin = plan.update.margin
	}
	if plan.recordsTable {
		s.metadata.table = s.generation.Table.Supersede(s.metadata.table)
		s.isTicketsEmptied = false
	}
	return s
}

// planNewRow returns the row of a missing counter. If r has no partition, neither has the row.
// earlierPeriod, unless nil, is the counter of the same prefix and scope for an earlier period.
func planNewRow(s counterSnapshot, r counterRequest, earlierPeriod *counterSnapshot, isDeleted bool, scan strategies.Scan) (counterRow, error) {
	if scan.Err != nil && earlierPeriod == nil {
		return counterRow{}, fmt.Errorf("a new counter must start above all tables: %w", scan.Err)
	}
	s.counterRow = counterRow{value: scan.MaxKey, step: cmp.Or(r.Step, r.defaultStep), partition: r.partition.Record}
	if s.partition != "" {
		s.counterRow = computeRecordedRow(s, r)
	}
	// The loss that earlierPeriod has not recovered from may have taken this counter with it.
	if isDeleted || earlierPeriod != nil && earlierPeriod.mayHaveLost(nil, 0) {
		s.instanceID = sqlstore.LostInstanceID
	}
	return s.counterRow, nil
}

// computeRecordedRow returns the row with the instance id, capacity and margin that r requires.
func computeRecordedRow(s counterSnapshot, r counterRequest) counterRow {
	var explicitStep int64
	if r.Step > 1 {
		explicitStep = r.Step * r.partition.Stride
	}
	row := s.counterRow
	row.instanceID = s.generation.Server.InstanceIDToRecord(s.instanceID)
	row.capacity = s.capacity.includeClient(r.Capacity, explicitStep)
	if !row.capacity.isBounded() {
		// A power of two, so that the row seldom needs a new margin.
		row.margin = max(s.margin, reservationsInMargin<<ceilLog2(computeRequestedCount(s, r)))
	}
	return row
}

// computeRequestedCount returns the numbers to reserve for r if no limit is near.
func computeRequestedCount(s counterSnapshot, r counterRequest) int64 {
	keyCount := r.Count
	isCached := cmp.Or(r.Step, r.defaultStep) > 1
	if isCached && keyCount > 0 {
		keyCount = max(keyCount, min(s.step, maxRowStep))
	}
	if s.capacity.isBounded() {
		keyCount = min(keyCount, max(computeCacheLimit(s, r, s.value), r.Needed))
	}
	return keyCount * r.partition.Stride
}

// computeCacheLimit returns strategies.Block.CacheLimit for a counter that stands at value.
func computeCacheLimit(s counterSnapshot, r counterRequest, value int64) int64 {
	if !s.capacity.isBounded() {
		return 0
	}
	return max(s.capacity.boundedSkipSize(value)/blocksInSkip/r.partition.Stride, r.Step, 1)
}
