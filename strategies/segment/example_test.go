package segment_test

import (
	"fmt"

	"github.com/gorm-idgen/idgen"
	"github.com/gorm-idgen/idgen/internal/example"
	"github.com/gorm-idgen/idgen/strategies/segment"
)

func ExampleNew() {
	ids := idgen.New(segment.New(example.DB()))
	defer ids.Close()
	fmt.Println(example.Draw(ids, "segment,prefix=order", 3))
	// Output: [1 2 3]
}

// Two primaries with room for a third, which will issue 3, 6, 9, ...
func ExampleConfig_primaries() {
	ids := idgen.New(segment.Config{Stride: 3}.New(example.DB(), example.DB()))
	defer ids.Close()
	fmt.Println(example.Draw(ids, "segment,prefix=order,step=1", 6))
	// Output: [1 2 4 5 7 8]
}
