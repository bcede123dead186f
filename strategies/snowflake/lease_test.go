package snowflake

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/sqlstore"
	"github.com/gorm-idgen/idgen/strategies"
)

func TestPlanLease(t *testing.T) {
	const now = 1005
	table := leaseTable{tickMillis: 10, endTime: 9000}
	for name, test := range map[string]struct {
		leasedUntil, invalidUntil int64
		held                      leasedRange
		from, until               int64
	}{
		"free worker starts at the current tick": {from: 1000, until: 1505},
		"previous holder's time is skipped":      {leasedUntil: 1200, from: 1200, until: 1505},
		"invalidated time is skipped":            {invalidUntil: 5000, from: 5000, until: 5100},
		"own lease on another worker is skipped": {held: leasedRange{2, 0, 2000}, from: 2000, until: 2100},
		"renewal adds at least one tick":         {leasedUntil: 2000, held: leasedRange{1, 0, 2000}, from: 2000, until: 2010},
		"lease ends with the layout":             {invalidUntil: 8990, from: 8990, until: 9000},
	} {
		req := leaseRequest{held: test.held, duration: 500, minDuration: 100}
		lease := table.planLease(workerRow{worker: 1, leasedUntil: test.leasedUntil}, req, now, test.invalidUntil)
		require.Equal(t, leasedRange{1, test.from, test.until}, lease, name)
	}
}

func TestLossIsDetected(t *testing.T) {
	newSnapshot := func(instanceID, table string) *tableSnapshot {
		return &tableSnapshot{
			generation: sqlstore.Generation{Server: sqlstore.Server{InstanceID: "a"}, Table: sqlstore.ParseTableIdentity("0 1 /")},
			rows:       map[int64]workerRow{instanceRow: {text: instanceID}, identityRow: {text: table}, 1: {leasedUntil: 100}},
		}
	}
	require.False(t, newSnapshot("a", "0 1 /").mayHaveLost(leasedRange{1, 0, 100}))
	require.True(t, newSnapshot("a", "0 1 /").mayHaveLost(leasedRange{1, 0, 101}))
	require.True(t, newSnapshot("b", "0 1 /").mayHaveLost(leasedRange{}))
	require.True(t, newSnapshot("a", "0 2 /").mayHaveLost(leasedRange{}))
}

func TestSettingsOfATableWithoutALayoutRow(t *testing.T) {
	withWorker := func(epoch int64) *tableSnapshot { return &tableSnapshot{rows: map[int64]workerRow{0: {epoch: epoch}}} }
	standard := leaseTable{layout: format1Layout, epoch: 7}
	other := leaseTable{layout: "other", epoch: 7}
	require.NoError(t, other.checkSettings(&tableSnapshot{}))
	require.NoError(t, other.checkSettings(withWorker(placeholderEpoch)))
	require.NoError(t, standard.checkSettings(withWorker(7)))
	require.ErrorIs(t, standard.checkSettings(withWorker(8)), strategies.ErrMisconfigured)
	require.ErrorIs(t, other.checkSettings(withWorker(7)), strategies.ErrMisconfigured)
}
