rowbank_folder(USES proto LINKS CLI11::CLI11)
