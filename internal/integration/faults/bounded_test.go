package faults

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

type Small struct {
	ID int32 `idgen:"segment,prefix=small"`
}

// application starts a process that writes to a database of its own.
func application(t *testing.T, list ...strategies.Strategy) (*idgen.Plugin, *gorm.DB) {
	p, app := idgen.New(list...), testenv.NewDatabase(t, testenv.SQLite).Open(t)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	require.NoError(t, app.Use(p))
	return p, app
}

func fill[Model any](t *testing.T, app *gorm.DB) (row Model) {
	t.Helper()
	require.NoError(t, idgen.Fill(app, &row))
	return row
}

// fillOnce is a process that fills one row and closes.
func fillOnce[Model any](t *testing.T, list ...strategies.Strategy) Model {
	t.Helper()
	p, app := application(t, list...)
	defer func() { require.NoError(t, p.Close()) }()
	return fill[Model](t, app)
}

// requireSmallJump checks that next follows last after a jump of at most 1/2048 of the room.
func requireSmallJump(t *testing.T, last, next, capacity int64) {
	t.Helper()
	skipped := next - last - 1
	require.Positive(t, skipped, "from %d to %d", last, next)
	require.LessOrEqual(t, skipped, (capacity-last)/2048, "from %d to %d", last, next)
}

func requireSmallJumps(t *testing.T, last, next Sale) {
	t.Helper()
	invoice := func(s Sale) int64 {
		n, err := strconv.ParseInt(strings.TrimPrefix(s.Invoice, "INV-"), 10, 64)
		require.NoError(t, err)
		return n
	}
	requireSmallJump(t, int64(last.ID), int64(next.ID), math.MaxInt32)
	requireSmallJump(t, int64(last.Receipt), int64(next.Receipt), math.MaxInt32)
	requireSmallJump(t, int64(last.Locker), int64(next.Locker), math.MaxInt16)
	requireSmallJump(t, int64(last.Slip), int64(next.Slip), 999_999)
	requireSmallJump(t, invoice(last), invoice(next), 99999999)
}

func TestBoundedSequencesStaySmallThroughAHundredRestarts(t *testing.T) {
	t.Parallel()
	onSome(t, func(t *testing.T, kind testenv.Kind) {
		server := testenv.StartSQL(t, kind)
		db := server.NewDatabase(t).Open(t)
		last := fillOnce[Sale](t, sqlStrategies(db)...)
		require.Equal(t, Sale{ID: 1, Invoice: "INV-00000001", Receipt: 1, Locker: 1, Slip: 1}, last)
		server.Restart()
		for range 100 {
			sale := fillOnce[Sale](t, sqlStrategies(db)...)
			requireSmallJumps(t, last, sale)
			last = sale
			pretendRestart(t, db)
		}
	}, testenv.MariaDB)
}

func TestInt32OutlivesManyRestarts(t *testing.T) {
	t.Parallel()
	type Order struct {
		ID int32 `idgen:"segment,prefix=order,step=1"`
	}
	db := testenv.NewDatabase(t, testenv.MariaDB).Open(t)
	_, app := application(t, segment.New(db))
	last := fill[Order](t, app)
	for range rounds(500, 10000) {
		pretendRestart(t, db)
		order := fill[Order](t, app)
		requireSmallJump(t, int64(last.ID), int64(order.ID), math.MaxInt32)
		last = order
	}
}

func TestSequenceOnTheSamePrefixKeepsItBounded(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	fillOnce[Small](t, segment.New(db))
	counter := func() int64 { return number(t, db, "SELECT max_id FROM idgen_segments WHERE biz_type = 'small'") }
	const largestBlock = math.MaxInt32 / 2048 / 64

	p, seq := process(t, db, "segment,prefix=small")
	for range 300 {
		require.NoError(t, seq.NextN(t.Context(), make([]int64, 1000)))
		require.LessOrEqual(t, p.Stats()[0].Cached, int64(2*largestBlock), "the block in use and the next")
	}
	require.NoError(t, p.Close())

	last := counter()
	pretendRestart(t, db)
	requireSmallJump(t, last, run(t, db, "segment,prefix=small", 1)[0], math.MaxInt32)
}

func TestDefaultBlockIsASixtyFourthOfTheJump(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	p, app := application(t, sqlStrategies(db)...)
	largest := map[string]int64{"segment,prefix=locker": 1, "segment,prefix=invoice": 99999999 / 2048 / 64}
	for range 1500 {
		fill[Sale](t, app)
		for _, stats := range p.Stats() {
			if block, ok := largest[stats.Sequence]; ok {
				require.LessOrEqual(t, stats.Cached, 2*block, stats.Sequence)
			}
		}
	}
}

func TestOneBigImportDoesNotWidenTheJump(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	p, app := application(t, segment.New(db))
	rows := make([]Small, 200000)
	require.NoError(t, idgen.Fill(app, &rows))
	require.NoError(t, p.Close())
	last := number(t, db, "SELECT max_id FROM idgen_segments WHERE biz_type = 'small'")
	pretendRestart(t, db)
	requireSmallJump(t, last, int64(fillOnce[Small](t, segment.New(db)).ID), math.MaxInt32)
}

func TestExplicitMarginOrStepWidensTheJump(t *testing.T) {
	t.Parallel()
	type Stepped struct {
		ID int32 `idgen:"segment,prefix=stepped,step=3000000"`
	}
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	cautious := segment.Config{Margin: 5000000}
	fillOnce[Small](t, cautious.New(db))
	fillOnce[Stepped](t, segment.New(db))
	pretendRestart(t, db)
	require.Greater(t, fillOnce[Small](t, cautious.New(db)).ID, int32(5000000))
	require.Greater(t, fillOnce[Stepped](t, segment.New(db)).ID, int32(3000000))
}

func TestJumpStartsAboveTheTables(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	_, app := application(t, segment.New(db))
	type Order struct {
		ID int32 `idgen:"segment,prefix=order,step=1"`
	}
	require.NoError(t, app.AutoMigrate(&Order{}))
	require.NoError(t, app.Create(&Order{}).Error)
	require.NoError(t, app.Create(&Order{ID: 50000000}).Error) // from a reservation that the store will lose
	pretendRestart(t, db)
	var order Order
	require.NoError(t, app.Create(&order).Error)
	requireSmallJump(t, 50000000, int64(order.ID), math.MaxInt32)
}

func TestFieldWithoutAPrefixLeavesTheDefaultSequenceUnbounded(t *testing.T) {
	t.Parallel()
	type Padded struct {
		Number string `idgen:"segment,format=INV-%08d"`
	}
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	fillOnce[Padded](t, segment.New(db))
	pretendRestart(t, db)
	require.Greater(t, run(t, db, "segment", 1)[0], int64(1<<30))
}

func TestUnboundedSequenceStaysBelowTwoToThe53(t *testing.T) {
	t.Parallel()
	onKinds(t, testenv.Servers, func(t *testing.T, kind testenv.Kind) {
		db := testenv.NewDatabase(t, kind).Open(t)
		for _, tag := range []string{"segment", "ticket"} {
			last := run(t, db, tag, 1)[0]
			for range 5 {
				pretendRestart(t, db)
				key := run(t, db, tag, 1)[0]
				require.Greater(t, key, last+1)
				last = key
			}
			require.Less(t, last, int64(1<<53))
		}
	})
}

func TestCounterThatStartsAboveTheClockStillJumps(t *testing.T) {
	t.Parallel()
	db := testenv.NewDatabase(t, testenv.Postgres).Open(t)
	const tag = "segment,start=4611686018427387904"
	last := run(t, db, tag, 1)[0]
	pretendRestart(t, db)
	require.Greater(t, run(t, db, tag, 1)[0], last+1<<30)
}

// The upper bits of UUID_SHORT() tell one start of the server from another, but calls carry into them.
func TestOtherCallersOfUUIDShortCauseNoJump(t *testing.T) {
	t.Parallel()
	onKinds(t, []testenv.Kind{testenv.MySQL, testenv.MariaDB}, func(t *testing.T, kind testenv.Kind) {
		db := testenv.StartSQL(t, kind).NewDatabase(t).Open(t)
		_, survivor := process(t, db, "segment,step=1")
		leases, stamps := process(t, db, "snowflake")
		next(t, survivor)
		next(t, stamps)
		run(t, db, "ticket", 1)
		for want := int64(2); want <= 3; want++ {
			before := number(t, db, "SELECT UUID_SHORT() >> 24")
			exec(t, db, "DO BENCHMARK(1 << 24, UUID_SHORT())")
			require.NotEqual(t, before, number(t, db, "SELECT UUID_SHORT() >> 24"))

			require.Equal(t, want, next(t, survivor))
			require.Equal(t, want, run(t, db, "ticket", 1)[0])
			require.NoError(t, leases.Ready(t.Context()))
			run(t, db, "snowflake", 1)
			require.Zero(t, number(t, db, "SELECT MAX(aside_until) FROM idgen_workers"))
		}
	})
}
