package sqlcounter

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/partition"
	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

const testBound = 1e9 * numbersPerMilli

// newValidSnapshot returns a counter at 100 in the current generation, whose clock bound is testBound.
func newValidSnapshot() counterSnapshot {
	table := sqlstore.ParseTableIdentity("0 1 /")
	return counterSnapshot{
		counterRow: counterRow{exists: true, partition: "1/1", instanceID: "a", value: 100, step: 1, margin: 1 << 20},
		metadata:   metadataRow{exists: true, table: table},
		generation: sqlstore.Generation{Server: sqlstore.Server{InstanceID: "a", NowMillis: clockEpochMillis + 1e9}, Table: table},
	}
}

func newTestRequest() counterRequest {
	return counterRequest{Request: strategies.Request{Count: 10, Needed: 1, Max: math.MaxInt64}, partition: partition.Whole, defaultStep: 1}
}

func TestPlanReservation(t *testing.T) {
	advance := func(update rowUpdate) Plan { return Plan{action: actionAdvance, update: update} }
	for name, test := range map[string]struct {
		modify      func(*counterSnapshot, *counterRequest)
		expected    Plan
		expectedErr error
	}{
		"up to the clock bound": {
			modify:   func(_ *counterSnapshot, r *counterRequest) { r.highWaterMark, r.Floor = 90, 500 },
			expected: advance(rowUpdate{minValue: 90, maxValue: testBound - 10, floor: 500, count: 10})},
		"half of the remaining keys": {
			modify:   func(_ *counterSnapshot, r *counterRequest) { r.Max = 108 },
			expected: advance(rowUpdate{maxValue: 104, count: 4})},
		"above the clock bound": {
			modify:   func(s *counterSnapshot, _ *counterRequest) { s.value = 2 * testBound },
			expected: advance(rowUpdate{maxValue: math.MaxInt64 - 10, count: 10})},
		"at the clock bound": {
			modify:   func(s *counterSnapshot, _ *counterRequest) { s.value = testBound },
			expected: Plan{action: actionWait, delay: 1e6}},
		"missing": {
			modify:   func(s *counterSnapshot, _ *counterRequest) { s.counterRow = counterRow{} },
			expected: Plan{action: actionCreate}},
		"no metadata": {
			modify:   func(s *counterSnapshot, _ *counterRequest) { s.metadata = metadataRow{} },
			expected: Plan{recordsTable: true}},
		"larger margin": {
			modify:   func(_ *counterSnapshot, r *counterRequest) { r.Count = 1025 },
			expected: Plan{action: actionRecover, update: rowUpdate{maxValue: math.MaxInt64, instanceID: "a", margin: 1 << 21}}},
		"fenced": {
			modify:      func(s *counterSnapshot, _ *counterRequest) { s.partition = "1/1?" },
			expectedErr: partition.ErrPartitionChanged},
		"exhausted before recovery": {
			modify:      func(s *counterSnapshot, r *counterRequest) { s.instanceID, r.Max = "b", 100 },
			expectedErr: strategies.ErrExhausted},
	} {
		s, r := newValidSnapshot(), newTestRequest()
		test.modify(&s, &r)
		plan, err := PlanReservation(s, r)
		require.ErrorIs(t, err, test.expectedErr, name)
		require.Equal(t, test.expected, plan, name)
	}
}

func TestEachSignOfALossNeedsAScanAndAJump(t *testing.T) {
	for name, modify := range map[string]func(*counterSnapshot, *counterRequest){
		"other instance":        func(s *counterSnapshot, _ *counterRequest) { s.instanceID = "b" },
		"other table":           func(s *counterSnapshot, _ *counterRequest) { s.generation.Table = sqlstore.ParseTableIdentity("0 2 /") },
		"emptied ticket table":  func(s *counterSnapshot, _ *counterRequest) { s.isTicketsEmptied = true },
		"below high-water mark": func(_ *counterSnapshot, r *counterRequest) { r.highWaterMark = 101 },
		"short jump by another client": func(s *counterSnapshot, r *counterRequest) {
			r.previous = new(*s)
			r.previous.instanceID = "b"
		},
	} {
		s, r := newValidSnapshot(), newTestRequest()
		modify(&s, &r)
		r.Scan = &strategies.Scan{MaxKey: 200}
		_, err := PlanReservation(s, r)
		require.Equal(t, strategies.ScanRequiredError{AfterLoss: true}, err, name)

		r.Scan.AfterLoss = true
		plan, err := PlanReservation(s, r)
		require.NoError(t, err, name)
		require.True(t, plan.isJump && plan.recordsTable, name)
		require.EqualValues(t, testBound, plan.update.floor, name)

		r.previous = new(s.applyPlan(plan))
		plan, err = PlanReservation(*r.previous, r)
		require.NoError(t, err, name)
		require.Equal(t, actionWait, plan.action, name)
	}
}

func TestOldClockReadingDoesNotLiftTheBound(t *testing.T) {
	r := newTestRequest()
	r.previous = new(newValidSnapshot())
	_, isUsable := planFromCache(r)
	require.True(t, isUsable)
	r.Floor = testBound + 2*clockTolerance
	_, isUsable = planFromCache(r)
	require.False(t, isUsable)
}

func TestComputeRecoveryTarget(t *testing.T) {
	for name, test := range map[string]struct {
		capacity                         encodedCapacity
		highWaterMark, minSkip, expected int64
	}{
		"clock bound":           {0, 100, 0, testBound},
		"Margin past the bound": {0, testBound - 1, 50, testBound + 49},
		"above the bound":       {0, 2 * testBound, 0, 2*testBound + defaultMargin},
		"no overflow":           {0, math.MaxInt64 - 1, 0, math.MaxInt64},
		"bounded":               {encodeCapacity(999_999, 0), 100, 0, 588},
		"bounded with a step":   {encodeCapacity(999_999, 50), 100, 0, 100 + 64*64},
		"bounded near its end":  {encodeCapacity(999, 0), 100, 0, 101},
		"outgrown padding":      {encodeCapacity(999, 0), 1000, 0, 1004},
		"int32 of format 1":     {1, 0, 0, math.MaxInt32 / 2048},
	} {
		s := newValidSnapshot()
		s.capacity = test.capacity
		require.Equal(t, test.expected, ComputeRecoveryTarget(s, test.highWaterMark, test.minSkip), name)
	}
}

func TestEncodedCapacityOnlyNarrows(t *testing.T) {
	require.False(t, encodedCapacity(0).includeClient(0, 1000).isBounded())
	encoded := encodedCapacity(0).includeClient(math.MaxInt32, 50)
	require.EqualValues(t, 10_214748_06, encoded)
	require.EqualValues(t, 2147480000, encoded.capacity())
	require.EqualValues(t, 64, encoded.step())
	require.Equal(t, encoded, encoded.includeClient(0, 0).includeClient(math.MaxInt64, 2))
	require.EqualValues(t, 3_999000_06, encoded.includeClient(999, 0))
}

func TestNewRowNeedsACompleteScanOrAnEarlierPeriod(t *testing.T) {
	scan := strategies.Scan{MaxKey: 7, Err: errors.New("shard is down")}
	_, err := planNewRow(newValidSnapshot(), newTestRequest(), nil, false, scan)
	require.ErrorIs(t, err, scan.Err)
	row, err := planNewRow(newValidSnapshot(), newTestRequest(), new(newValidSnapshot()), false, scan)
	require.NoError(t, err)
	require.Equal(t, counterRow{partition: "1/1", instanceID: "a", value: 7, step: 1, margin: 16 * 1024}, row)
}
