rowbank_folder(USES proto LINKS OpenSSL::SSL)
