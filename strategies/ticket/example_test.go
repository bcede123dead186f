package ticket_test

import (
	"fmt"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/example"
	"github.com/gorm-idgen/idgen/strategies/ticket"
)

func ExampleNew() {
	ids := idgen.New(ticket.New(example.DB()))
	defer ids.Close()
	fmt.Println(example.Draw(ids, "ticket,prefix=order,start=100", 3))
	// Output: [100 101 102]
}

// MySQL servers with auto_increment_increment=3 and the offsets 1, 2 and 3 give these same keys.
func ExampleConfig_primaries() {
	ids := idgen.New(ticket.Config{Name: "flickr"}.New(example.DB(), example.DB(), example.DB()))
	defer ids.Close()
	keys := example.Draw(ids, "flickr,prefix=photo", 9)
	for primary := range 3 {
		fmt.Println(keys[primary], keys[primary+3], keys[primary+6])
	}
	// Output:
	// 1 4 7
	// 2 5 8
	// 3 6 9
}
