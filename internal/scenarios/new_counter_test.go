package scenarios_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
)

// aboveSampleSize exceeds the 10,000 rows that idgen reads of a table when it only samples it.
const aboveSampleSize = 10_500

func TestNewCounterStartsAboveRowsThatNoIndexLeadsTo(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, constraint string
		rowCount         int
	}{
		{"composite primary key", ", PRIMARY KEY (tenant_id, serial_no)", 5000},
		{"no index", "", aboveSampleSize},
	} {
		t.Run(test.name, func(t *testing.T) {
			runMatrix(t, testenv.All, allCounters, func(f fixture) {
				f.execSQL("CREATE TABLE orders (tenant_id bigint NOT NULL, serial_no bigint NOT NULL" + test.constraint + ")")
				f.insertRange("orders", "(1, %d)", 1, test.rowCount)
				p := f.startProcess(processOptions{})
				p.requireReady(&Order{})
				require.EqualValues(f, test.rowCount+1, p.createOrder(1))
			})
		})
	}
}

func TestDryRunDoesNotStartACounterBelowStoredRows(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		const maxStored = 100_005 // in text order it comes before the 10,000 codes from C90000 to C99999
		f.execSQL("CREATE TABLE documents (tenant_id bigint NOT NULL, code varchar(20) NOT NULL)",
			fmt.Sprintf("CREATE INDEX by_code ON documents (%s)", f.listKeyColumns("code")))
		f.insertRange("documents", "(1, 'C%d')", maxStored-aboveSampleSize, maxStored)
		p := f.startProcess(processOptions{codeFormat: "C%d"})

		p.db.ToSQL(func(tx *gorm.DB) *gorm.DB { return tx.Create(&Document{TenantID: 1}) })
		require.NoError(f, p.db.Session(&gorm.Session{DryRun: true}).Create(&Document{TenantID: 1}).Error)

		var number int64
		_, err := fmt.Sscanf(p.createDocument(), "C%d", &number)
		require.NoError(f, err)
		f.requireContinuation(maxStored, number) // a dry run consumes numbers of a segment
	})
}

func TestSharedPrefixStartsAboveAllValidatedModels(t *testing.T) {
	runMatrix(t, testenv.All, allCounters, func(f fixture) {
		f.createOrderTables("orders", "refunds")
		f.insertRange("orders", "(1, %d)", 1, 3)
		f.insertRange("refunds", "(1, %d)", 4, 7)
		p := f.startProcess(processOptions{})
		require.NoError(f, p.plugin.Tag(&Refund{}, "SerialNo", f.buildTag("order")))
		require.NoError(f, idgen.Validate(p.db, &Order{}, &Refund{}))
		require.EqualValues(f, 8, p.createOrder(1))
	})
}

func TestNewCounterReadsTextAsItsColumnComparesIt(t *testing.T) {
	t.Parallel()
	const createCollation = "CREATE COLLATION ignore_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
	const icuType = "varchar(20) COLLATE ignore_case"
	for _, test := range []struct {
		name                 string
		databases            []testenv.Kind
		setup                []string
		codeType, codeFormat string
		first, second        string // the stored codes
		expected             string
	}{
		{"padded", postgresOnly, nil, "char(12)", "D-%04d", "D-0001", "D-0002", "D-0003"},
		{"padded with year", postgresOnly, nil, "char(12)", "<yyyy>-%04d", "2027-0001", "2027-0002", "2027-0003"},
		{"case-insensitive", mysqlFamily, nil, "varchar(20)", "P%05d", "P00001", "p00002", "P00003"},
		{"case-insensitive with year", mysqlFamily, nil, "varchar(20)", "P<yyyy>-%d", "P2027-1", "p2027-2", "P2027-3"},
		{"nondeterministic", postgresOnly, []string{createCollation}, icuType, "D-%04d", "D-0001", "D-0002", "D-0003"},
		{"nondeterministic with year", postgresOnly, []string{createCollation}, icuType, "D<yyyy>-%d", "D2027-1", "D2027-2", "D2027-3"},
		{"nondeterministic in lower case", postgresOnly, []string{createCollation}, icuType, "D-%04d", "D-0001", "d-0002", "D-0003"},
	} {
		t.Run(test.name, func(t *testing.T) {
			runMatrix(t, test.databases, allCounters, func(f fixture) {
				f.execSQL(test.setup...)
				f.createDocumentTable(test.codeType)
				f.execSQL(fmt.Sprintf("INSERT INTO documents VALUES (1, '%s'), (1, '%s')", test.first, test.second))
				db := f.database.Open(f.T, gorm.Config{NowFunc: func() time.Time { return firstDay }})
				p := f.startProcess(processOptions{handles: []*gorm.DB{db}, codeFormat: test.codeFormat})
				require.Equal(f, test.expected, p.createDocument())
			})
		})
	}
}

func TestShortScopeInBinaryColumnContinuesAboveStoredRows(t *testing.T) {
	type BytesScope struct {
		TenantID []byte
		SerialNo int64
	}
	type TextScope struct {
		TenantID string
		SerialNo int64
	}
	runMatrix(t, mysqlFamily, scopedCounters, func(f fixture) {
		p := f.startProcess(processOptions{})
		for _, table := range []string{"bytes_scopes", "text_scopes"} {
			f.execSQL("CREATE TABLE " + table + " (tenant_id binary(8) NOT NULL, serial_no bigint NOT NULL, UNIQUE (tenant_id, serial_no))")
			f.insertRange(table, "('abc', %d)", 1, 3)
			f.insertRange(table, "('abcd', %d)", 1, 9)
		}
		require.NoError(f, p.plugin.Tag(&BytesScope{}, "SerialNo", f.buildTag("bytes")))
		require.NoError(f, p.plugin.Tag(&TextScope{}, "SerialNo", f.buildTag("text")))

		// The second value is the first one as the column returns it.
		for i, scope := range []string{"abc", "abc\x00\x00\x00\x00\x00"} {
			bytesRow, textRow := BytesScope{TenantID: []byte(scope)}, TextScope{TenantID: scope}
			require.NoError(f, p.db.Create(&bytesRow).Error, "[]byte scope %q", scope)
			require.NoError(f, p.db.Create(&textRow).Error, "string scope %q", scope)
			require.EqualValues(f, 4+i, bytesRow.SerialNo, "[]byte scope %q", scope)
			require.EqualValues(f, 4+i, textRow.SerialNo, "string scope %q", scope)
		}
	})
}

func TestCreateFollowsAlterTableInOneTransaction(t *testing.T) {
	t.Parallel()
	for name, isFirstCreate := range map[string]bool{"first create": true, "after another scope": false} {
		t.Run(name, func(t *testing.T) {
			runMatrix(t, testenv.All, allCounters, func(f fixture) {
				f.createOrderTables("orders")
				f.insertRange("orders", "(1, %d)", 1, 3)
				p := f.startProcess(processOptions{config: idgen.Config{Timeout: 10 * time.Second}})
				var expected, number int64 = 4, 0
				if !isFirstCreate {
					p.createOrder(2)
					if !f.isScoped {
						expected++
					}
				}
				require.NoError(f, p.db.Transaction(func(tx *gorm.DB) (err error) {
					if err := tx.Exec("ALTER TABLE orders ADD note varchar(20)").Error; err != nil {
						return err
					}
					number, err = insertOrder(tx, 1)
					return err
				}))
				require.Equal(f, expected, number)
			})
		})
	}
}
