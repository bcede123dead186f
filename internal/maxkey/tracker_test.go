package maxkey

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
)

var sqliteOnly = []testenv.Kind{testenv.SQLite}

// sampleTables calls Check until the tracker has sampled all tables.
func (f *fixture) sampleTables() {
	f.Helper()
	for !f.tracker.IsComplete() {
		require.NoError(f, f.checkTables(f.Context()))
		for _, task := range f.tracker.tasks {
			<-task.done
			require.NoError(f, task.err)
		}
	}
}

func (f *fixture) getQueue() *queue {
	f.scanner.mu.Lock()
	defer f.scanner.mu.Unlock()
	return f.set.listQueuesLocked(0)[0]
}

func (f *fixture) enqueueScan(key Key, depth Depth) *scanTask {
	q := f.getQueue()
	f.scanner.mu.Lock()
	defer f.scanner.mu.Unlock()
	return q.enqueueLocked(&key, depth)
}

// occupyWorkers keeps tasks pending until the result is called.
func (f *fixture) occupyWorkers() (release func()) {
	f.set.workerCount = maxParallelScans
	return f.set.runWorker
}

func TestSampleIsACompletedScanOnlyWithAnIndex(t *testing.T) {
	for columnType, expected := range map[string]*strategies.Scan{"INT PRIMARY KEY": {MaxKey: 5}, "INT": nil} {
		runOnKinds(t, sqliteOnly, func(f *fixture) {
			f.exec("CREATE TABLE sales (id "+columnType+")", "INSERT INTO sales VALUES (5)")
			f.scanner.AddDatabase(f.db)
			require.Nil(f, f.tracker.GetCompletedScan())
			f.sampleTables()
			require.EqualValues(f, 5, f.tracker.MaxKey())
			require.Equal(f, expected, f.tracker.GetCompletedScan(), columnType)
			f.requireMaxKey(5, false)
			require.Equal(f, &strategies.Scan{MaxKey: 5}, f.tracker.GetCompletedScan(), columnType)
		})
	}
}

func TestTrackerReadsOnlyTheNewDatabase(t *testing.T) {
	runOnKinds(t, sqliteOnly, func(f *fixture) {
		f.exec("CREATE TABLE sales (id INT PRIMARY KEY)", "INSERT INTO sales VALUES (5)")
		f.scanner.AddDatabase(f.db)
		f.sampleTables()
		f.exec("INSERT INTO sales VALUES (100)")

		other := testenv.NewDatabase(f, testenv.SQLite).Open(f)
		require.NoError(f, other.Exec("CREATE TABLE sales AS SELECT 9 AS id").Error)
		f.scanner.AddDatabase(other)
		require.False(f, f.tracker.IsComplete())
		f.sampleTables()
		require.EqualValues(f, 9, f.tracker.MaxKey())
	})
}

func TestQueueMergesKeysUntilTheScanStarts(t *testing.T) {
	runOnKinds(t, sqliteOnly, func(f *fixture) {
		f.scanner.AddDatabase(f.db)
		release := f.occupyWorkers()
		first, second := f.enqueueScan(Key{Scope: "a"}, Full), f.enqueueScan(Key{Scope: "b"}, Sample)
		require.Len(f, first.keys, 2)
		release()
		require.Same(f, first, second)
		require.NoError(f, first.err)
		require.Equal(f, Full, first.depth)
		require.NotSame(f, first, f.enqueueScan(Key{Scope: "a"}, Sample))
	})
}

func TestQueueFailsScansAfterClose(t *testing.T) {
	runOnKinds(t, sqliteOnly, func(f *fixture) {
		f.scanner.AddDatabase(f.db)
		f.scanner.Close()
		require.ErrorIs(f, f.tracker.Scan(f.Context(), false).Err, context.Canceled)
		require.Nil(f, f.tracker.GetCompletedScan())
	})
}

func TestQueueKeepsItsPendingScanWhileClosing(t *testing.T) {
	runOnKinds(t, sqliteOnly, func(f *fixture) {
		f.scanner.AddDatabase(f.db)
		release := f.occupyWorkers()
		pending := f.enqueueScan(Key{Scope: "a"}, Full)
		f.scanner.cancel()
		require.ErrorIs(f, f.enqueueScan(Key{Scope: "b"}, Full).err, context.Canceled)
		release()
		f.scanner.Close()
		require.ErrorIs(f, pending.err, context.Canceled)
	})
}
