package idgen_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/testenv"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

const (
	documentedShardCount = 16
	// existingOrderID is the key of a row that is stored before the counter's first use.
	existingOrderID = 5000
)

type unroutedOrder struct {
	ID   int64 `gorm:"primaryKey;autoIncrement:false" idgen:"segment,prefix=order"`
	Note string
}

func (unroutedOrder) TableName() string { return "orders" }

type routedOrder unroutedOrder

func (routedOrder) TableName() string { return "orders" }

func (o routedOrder) ShardTableName() string {
	return fmt.Sprintf("orders_%02d", o.ID%documentedShardCount)
}

// runOnDatabases runs test in parallel on a new database of each kind, with the plugin registered.
func runOnDatabases(t *testing.T, kinds []testenv.Kind, test func(*testing.T, testenv.Kind, *gorm.DB)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			db := testenv.NewDatabase(t, kind).Open(t)
			require.NoError(t, db.Use(newPlugin(t, idgen.Config{}, segment.New(db))))
			test(t, kind, db)
		})
	}
}

// executeShardingSQL executes the only block of docs/sharding.md that has label.
func executeShardingSQL(t *testing.T, db *gorm.DB, label string) {
	scripts := blocks(t, "docs/sharding.md", label)
	require.Len(t, scripts, 1, "blocks with the label %q", label)
	require.NoError(t, db.Exec(scripts[0]).Error)
}

func createShardTables(t *testing.T, db *gorm.DB) {
	for shardIndex := range int64(documentedShardCount) {
		require.NoError(t, db.Table(routedOrder{ID: shardIndex}.ShardTableName()).AutoMigrate(&routedOrder{}))
	}
}

func TestDocumentedViewReadsAllShards(t *testing.T) {
	t.Parallel()
	runOnDatabases(t, testenv.All, func(t *testing.T, _ testenv.Kind, db *gorm.DB) {
		createShardTables(t, db)
		executeShardingSQL(t, db, "sql view")
		require.NoError(t, db.Exec("INSERT INTO orders_08 (id, note) VALUES (?, '')", existingOrderID).Error)

		orders := make([]routedOrder, 2*documentedShardCount)
		require.NoError(t, db.Create(&orders).Error)
		require.EqualValues(t, existingOrderID+1, orders[0].ID)

		var actual []routedOrder
		require.NoError(t, db.Table("all_orders").Where("id > ?", existingOrderID).Order("id").Find(&actual).Error)
		require.Equal(t, orders, actual)
		require.NoError(t, db.Table("all_orders").Order("id DESC").Limit(2).Find(&actual).Error)
		require.Equal(t, []routedOrder{orders[len(orders)-1], orders[len(orders)-2]}, actual)
		var rowCount int64
		require.NoError(t, db.Model(&routedOrder{}).Table("all_orders").Count(&rowCount).Error)
		require.EqualValues(t, len(orders)+1, rowCount)
	})
}

// The view returns a key that no table has, so the first generated key shows whether the scan reads the view.
func TestScanReadsOnlyViewsWithSiblingNames(t *testing.T) {
	t.Parallel()
	for viewName, isSibling := range map[string]bool{"all_orders": false, "orders": true, "orders_2027": true} {
		t.Run(viewName, func(t *testing.T) {
			t.Parallel()
			runOnDatabases(t, testenv.All, func(t *testing.T, kind testenv.Kind, db *gorm.DB) {
				createShardTables(t, db)
				query := fmt.Sprintf("CREATE VIEW %s AS SELECT * FROM orders_00 UNION ALL SELECT %d, ''", viewName, existingOrderID)
				require.NoError(t, db.Exec(query).Error)

				expectedID := int64(1)
				if isSibling && kind != testenv.SQLite {
					expectedID += existingOrderID
				}
				var order routedOrder
				require.NoError(t, db.Create(&order).Error)
				require.Equal(t, expectedID, order.ID)
			})
		})
	}
}

func TestDocumentedPartitionsActAsOneTable(t *testing.T) {
	t.Parallel()
	runOnDatabases(t, testenv.Servers, func(t *testing.T, kind testenv.Kind, db *gorm.DB) {
		createPartitionedTable(t, kind, db)
		require.NoError(t, db.AutoMigrate(&unroutedOrder{}))
		require.NoError(t, db.Exec("INSERT INTO orders (id, note) VALUES (?, '')", existingOrderID).Error)

		orders := make([]unroutedOrder, 20*documentedShardCount)
		require.NoError(t, db.Create(&orders).Error)
		require.EqualValues(t, existingOrderID+1, orders[0].ID)
		orders[0].Note = "paid"
		require.NoError(t, db.Save(orders[:3]).Error)

		var actual []unroutedOrder
		require.NoError(t, db.Where("id > ?", existingOrderID).Order("id").Find(&actual).Error)
		require.Equal(t, orders, actual)

		for partitionIndex := range documentedShardCount {
			source := fmt.Sprintf("orders PARTITION (p%d)", partitionIndex)
			if kind == testenv.Postgres {
				source = fmt.Sprintf("orders_p%d", partitionIndex)
			}
			var remainders []int
			require.NoError(t, db.Raw("SELECT DISTINCT id % ? FROM "+source, documentedShardCount).Scan(&remainders).Error)
			if kind == testenv.Postgres {
				require.Greater(t, len(remainders), 1, source)
			} else {
				require.Equal(t, []int{partitionIndex}, remainders, source)
			}
		}
	})
}

func TestDocumentedPartitionsRequireKeyInUniqueIndexes(t *testing.T) {
	t.Parallel()
	runOnDatabases(t, testenv.Servers, func(t *testing.T, kind testenv.Kind, db *gorm.DB) {
		createPartitionedTable(t, kind, db)
		require.NoError(t, db.Exec("ALTER TABLE orders ADD email VARCHAR(100)").Error)

		require.ErrorContains(t, db.Exec("CREATE UNIQUE INDEX by_email ON orders (email)").Error, "must include all")
		require.NoError(t, db.Exec("CREATE UNIQUE INDEX by_email_and_id ON orders (email, id)").Error)
		if kind == testenv.Postgres {
			require.NoError(t, db.Exec("CREATE UNIQUE INDEX by_email ON orders_p0 (email)").Error)
		}
	})
}

func TestDocumentedPartitionsRejectForeignKeysOnMySQL(t *testing.T) {
	t.Parallel()
	runOnDatabases(t, []testenv.Kind{testenv.MySQL, testenv.MariaDB}, func(t *testing.T, kind testenv.Kind, db *gorm.DB) {
		createPartitionedTable(t, kind, db)
		require.NoError(t, db.Exec("CREATE TABLE items (id BIGINT PRIMARY KEY)").Error)
		statements := []string{
			"ALTER TABLE items ADD FOREIGN KEY (id) REFERENCES orders (id)",
			"ALTER TABLE orders ADD FOREIGN KEY (id) REFERENCES items (id)",
		}
		for _, statement := range statements {
			require.Error(t, db.Exec(statement).Error, statement)
		}
		require.NoError(t, db.Exec("ALTER TABLE orders REMOVE PARTITIONING").Error)
		for _, statement := range statements {
			require.NoError(t, db.Exec(statement).Error, statement)
		}
	})
}

func createPartitionedTable(t *testing.T, kind testenv.Kind, db *gorm.DB) {
	label := "sql mysql"
	if kind == testenv.Postgres {
		label = "sql postgres"
	}
	executeShardingSQL(t, db, label)
}
