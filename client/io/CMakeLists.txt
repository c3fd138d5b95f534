rowbank_folder(USES core LINKS PkgConfig::libzip ZLIB::ZLIB)
