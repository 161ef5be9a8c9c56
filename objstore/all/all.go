// Package all registers every cloud provider: s3://, gs:// and azblob://.
//
//	import _ "github.com/slatekv/slatekv/objstore/all"
package all

import (
	_ "github.com/slatekv/slatekv/objstore/azure" // azblob://
	_ "github.com/slatekv/slatekv/objstore/gcs"   // gs://
	_ "github.com/slatekv/slatekv/objstore/s3"    // s3://
)
