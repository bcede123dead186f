package scenarios_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies"
	"github.com/gorm-idgen/idgen/strategies/gapless"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	// longTimeout is reached only by a test that fails.
	longTimeout  = 30 * time.Second
	pollInterval = 10 * time.Millisecond
)

// The models have no idgen tags. startProcess sets those of the counter kind under test.
type (
	Order struct {
		TenantID int64 `gorm:"primaryKey;autoIncrement:false"`
		SerialNo int64 `gorm:"primaryKey;autoIncrement:false"`
	}
	Refund   Order
	Document struct {
		TenantID int64
		Code     string
	}
)

type counterKind struct {
	name                string
	isGapless, isScoped bool
}

var (
	unscopedSegment = counterKind{name: "unscoped"}
	scopedSegment   = counterKind{name: "scoped", isScoped: true}
	unscopedGapless = counterKind{name: "gapless", isGapless: true}
	scopedGapless   = counterKind{name: "scoped gapless", isGapless: true, isScoped: true}

	allCounters     = []counterKind{unscopedSegment, scopedSegment, unscopedGapless, scopedGapless}
	segmentCounters = []counterKind{unscopedSegment, scopedSegment}
	scopedCounters  = []counterKind{scopedSegment, scopedGapless}

	mysqlFamily  = []testenv.Kind{testenv.MySQL, testenv.MariaDB}
	postgresOnly = []testenv.Kind{testenv.Postgres}
)

func (k counterKind) buildTag(prefix string) string {
	tag := "segment,prefix=" + prefix
	if k.isGapless {
		tag = "gapless,prefix=" + prefix
	}
	if k.isScoped {
		tag += ",scope=TenantID"
	}
	return tag
}

// A fixture is one counter kind on one empty database.
type fixture struct {
	*testing.T
	counterKind
	database testenv.Database
	admin    *gorm.DB // without the plugin
}

// runMatrix runs scenario in parallel for each pair of a database and a counter kind.
func runMatrix(t *testing.T, databases []testenv.Kind, counters []counterKind, scenario func(fixture)) {
	t.Parallel()
	for _, databaseKind := range databases {
		for _, counter := range counters {
			t.Run(fmt.Sprint(databaseKind, "/", counter.name), func(t *testing.T) {
				t.Parallel()
				scenario(newFixture(t, databaseKind, counter))
			})
		}
	}
}

func newFixture(t *testing.T, databaseKind testenv.Kind, counter counterKind) fixture {
	database := testenv.NewDatabase(t, databaseKind)
	return fixture{t, counter, database, database.Open(t)}
}

// addDatabase returns a fixture for another empty database of the same product.
func (f fixture) addDatabase() fixture { return newFixture(f.T, f.database.Kind, f.counterKind) }

func (f fixture) execSQL(statements ...string) {
	f.Helper()
	for _, statement := range statements {
		require.NoError(f, f.admin.Exec(statement).Error, "%.200s", statement)
	}
}

// listKeyColumns returns the columns that identify a value of column within its counter.
func (f fixture) listKeyColumns(column string) string {
	if f.isScoped {
		return "tenant_id, " + column
	}
	return column
}

// createOrderTables creates tables for Order or Refund, with an index that leads to the rows of a counter.
func (f fixture) createOrderTables(tables ...string) {
	f.Helper()
	constraints := "PRIMARY KEY (tenant_id, serial_no)"
	if !f.isScoped {
		constraints += ", UNIQUE (serial_no)"
	}
	for _, table := range tables {
		f.execSQL(fmt.Sprintf("CREATE TABLE %s (tenant_id bigint NOT NULL, serial_no bigint NOT NULL, %s)", table, constraints))
	}
}

func (f fixture) createDocumentTable(codeType string) {
	f.Helper()
	f.execSQL(fmt.Sprintf("CREATE TABLE documents (tenant_id bigint NOT NULL, code %s NOT NULL, UNIQUE (%s))", codeType, f.listKeyColumns("code")))
}

// insertRange inserts a row for each number from first to last, without the plugin. rowFormat has one verb.
func (f fixture) insertRange(table, rowFormat string, first, last int) {
	f.Helper()
	var rows []string
	for number := first; number <= last; number++ {
		rows = append(rows, fmt.Sprintf(rowFormat, number))
	}
	for chunk := range slices.Chunk(rows, 2000) {
		f.execSQL("INSERT INTO " + table + " VALUES " + strings.Join(chunk, ","))
	}
}

// requireContinuation checks that number is above maxStored, and for a gapless counter directly above.
func (f fixture) requireContinuation(maxStored, number int64) {
	f.Helper()
	require.Greater(f, number, maxStored)
	if f.isGapless {
		require.Equal(f, maxStored+1, number)
	}
}

func (f fixture) waitUntil(description string, isSatisfied func() bool) {
	f.Helper()
	for deadline := time.Now().Add(longTimeout); !isSatisfied(); time.Sleep(pollInterval) {
		require.True(f, time.Now().Before(deadline), "timeout after %v: %s", longTimeout, description)
	}
}

// processOptions configures startProcess. A zero field means the default.
type processOptions struct {
	config     idgen.Config // the default Timeout is longTimeout
	handles    []*gorm.DB   // that get the plugin; default: a new one on the fixture's database
	store      *gorm.DB     // of segment; default: the first handle
	codeFormat string       // of Document.Code
	wrap       func(strategies.Strategy) strategies.Strategy
}

// A process is one plugin instance, which shares no memory with others.
type process struct {
	fixture
	plugin *idgen.Plugin
	db     *gorm.DB // the first handle
}

func (f fixture) startProcess(options processOptions) process {
	f.Helper()
	handles := options.handles
	if handles == nil {
		handles = []*gorm.DB{f.database.Open(f.T)}
	}
	list := []strategies.Strategy{segment.New(cmp.Or(options.store, handles[0])), gapless.New(handles...)}
	if options.wrap != nil {
		for i, strategy := range list {
			list[i] = options.wrap(strategy)
		}
	}
	options.config.Timeout = cmp.Or(options.config.Timeout, longTimeout)
	plugin := options.config.New(list...)
	f.Cleanup(func() { require.NoError(f, plugin.Close()) })
	for _, db := range handles {
		require.NoError(f, db.Use(plugin))
	}
	require.NoError(f, plugin.Tag(&Order{}, "SerialNo", f.buildTag("order")))
	if options.codeFormat != "" {
		require.NoError(f, plugin.Tag(&Document{}, "Code", f.buildTag("document")+",format="+options.codeFormat))
	}
	return process{f, plugin, handles[0]}
}

func (p process) closePlugin() {
	p.Helper()
	require.NoError(p, p.plugin.Close())
}

func (p process) requireReady(models ...any) {
	p.Helper()
	require.NoError(p, idgen.Validate(p.db, models...))
	require.NoError(p, p.plugin.Ready(p.Context()))
}

// insertOrder returns the number that the new row got.
func insertOrder(db *gorm.DB, tenantID int64) (int64, error) {
	order := Order{TenantID: tenantID}
	err := db.Create(&order).Error
	return order.SerialNo, err
}

// createOrder is insertOrder that must succeed.
func (p process) createOrder(tenantID int64) int64 {
	p.Helper()
	number, err := insertOrder(p.db, tenantID)
	require.NoError(p, err)
	return number
}

// createDocument returns the code of a new row of tenant 1.
func (p process) createDocument() string {
	p.Helper()
	document := Document{TenantID: 1}
	require.NoError(p, p.db.Create(&document).Error)
	return strings.TrimRight(document.Code, " ") // RETURNING gives a char column's padding
}
